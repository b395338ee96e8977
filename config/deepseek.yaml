# Agents on DeepSeek.
#
#   DEEPSEEK_API_KEY=... ACME_APP_SECRET=a-long-random-secret tools/serve --config config/deepseek.yaml

coordinator:                   # defaults for every run
  timeout_seconds: 300         # for each call to an agent, retries included
  budget: {max_calls: 50, max_tokens: 200000}
  context: {window: 40}        # a model sees this many earlier messages of its conversation

agents:
  - name: writer
    description: Writes and rewrites short business texts.
    kind: deepseek             # the key comes from DEEPSEEK_API_KEY; the model is deepseek-flash
    system_prompt: You are a careful writer. Answer in the language of the question.
    skills: [plain-writing]
  - name: critic
    kind: deepseek
    model: deepseek-v4-pro
    role: Finds what is wrong or missing.
    max_tokens: 4000

teams:
  - name: review-panel
    description: Drafts an answer and argues it through.
    strategy: debate
    agents: [writer, critic]
    rounds: 2
    judge: writer

skills:
  - id: plain-writing
    published: true
    instructions: Write short, plain sentences.

companies:
  - id: acme
    name: Acme
    agents: [writer, review-panel]

apps:
  - id: acme-server
    company: acme
    secret_env: ACME_APP_SECRET
    limits: {requests_per_minute: 600, concurrent_runs: 20, runs_per_day: 5000}
