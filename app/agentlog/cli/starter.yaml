# yaml-language-server: $schema=agentlog.schema.json
#
# This file works as it is, with an agent that needs no model. After an edit:
#
#   agentlog check --config agentlog.yaml --diff   # what it would change
#   kill -HUP <the server's process id>            # apply it, with no restart
#
# Secrets stay out of this file: each `*_env` key names an environment variable.

server:
  # public_url: https://agents.example.com   # how partners and browsers reach the server
  # retention_days: 90                       # erase what was said in a run after this long

# Who answers.
agents:
  - name: assistant
    description: Answers questions.
    skills: [helpful]
    kind: echo
    # For a real model, replace the line above with these:
    # kind: openai                           # or anthropic, or deepseek
    # model: the-models-name
    # api_key_env: OPENAI_API_KEY
    # base_url: http://127.0.0.1:8001/v1     # only for a compatible server of your own

# MCP servers whose tools agents may use.
hubs:
  # - id: orders
  #   url: https://orders.example.com/mcp
  #   auth: bearer
  #   token_env: ORDERS_TOKEN

# Instructions and tools. An app can call an agent only if it has a published skill.
skills:
  - id: helpful
    published: true
    instructions: Answer briefly, and say so when you do not know.
    # tools:
    #   - {hub: orders, name: find_order, risk: read}
    #   - {hub: orders, name: refund}        # a write, which is never sent twice

# A company is given agents, and each of its apps may call them.
companies:
  - id: my-company
    agents: [assistant]

# An app calls over MCP, or with an OpenAI client: base URL http://127.0.0.1:8000/v1, API key my-app:<its secret>.
apps:
  - id: my-app
    company: my-company
    secret_env: MY_APP_SECRET
    # limits: {requests_per_minute: 600, runs_per_day: 10000}
