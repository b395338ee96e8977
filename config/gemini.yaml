# An agent on Gemini, through its OpenAI-compatible API.
#
#   GEMINI_API_KEY=... ACME_APP_SECRET=a-long-random-secret tools/serve --config config/gemini.yaml

agents:
  - name: assistant
    description: Answers general questions.
    kind: openai
    base_url: https://generativelanguage.googleapis.com/v1beta/openai
    model: gemini-3.8-flash
    api_key_env: GEMINI_API_KEY
    skills: [brief]

skills:
  - id: brief
    published: true
    instructions: Answer in one or two sentences.

companies:
  - id: acme
    name: Acme
    agents: [assistant]

apps:
  - id: acme-server
    company: acme
    secret_env: ACME_APP_SECRET
