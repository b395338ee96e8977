# An agent on Ollama.
#
#   ollama pull qwen3:8b
#   ACME_APP_SECRET=a-long-random-secret tools/serve --config config/ollama.yaml

agents:
  - name: assistant
    description: A local model.
    kind: openai
    base_url: http://127.0.0.1:11434/v1
    model: qwen3:8b
    max_tokens: 4000           # reasoning counts too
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
