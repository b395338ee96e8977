# Agents on Anthropic.
#
#   ANTHROPIC_API_KEY=... OPENAI_API_KEY=... ACME_APP_SECRET=a-long-random-secret \
#     tools/serve --config config/anthropic.yaml

agents:
  - name: assistant
    description: Answers general questions.
    kind: anthropic            # the key comes from ANTHROPIC_API_KEY; the model is claude-sonnet-5-6
    max_tokens: 8000           # thinking counts too
    extra_body:
      cache_control: {type: ephemeral}   # lets Anthropic keep the prompt for some minutes, so later turns cost less
    skills: [brief]
  - name: resilient
    description: Goes on at OpenAI if Anthropic fails, also between two tool calls.
    kind: fallback
    backends: [{kind: anthropic}, {kind: openai}]
    skills: [brief]

skills:
  - id: brief
    published: true
    instructions: Answer in one or two sentences.

companies:
  - id: acme
    name: Acme
    agents: [assistant, resilient]

apps:
  - id: acme-server
    company: acme
    secret_env: ACME_APP_SECRET
