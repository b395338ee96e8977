# An agent that acts: it looks orders up and refunds them, through the example hub. To see one run, with no key:
#
#   tools/example
#
# To keep it serving:
#
#   tools/example --hub-only &
#   ACME_APP_SECRET=a-long-random-secret tools/serve --config config/orders.yaml

agents:
  - name: orders
    description: Answers questions about orders and issues refunds.
    # A stand-in that follows three fixed rules. For a real model, put `kind: deepseek` in place of these three lines.
    kind: openai
    base_url: http://127.0.0.1:8002/v1
    model: stand-in
    skills: [order-desk]

hubs:
  - id: pos
    name: Point of sale
    url: http://127.0.0.1:8002/mcp

skills:
  - id: order-desk
    published: true
    instructions: Look an order up before you refund it.
    tools:
      - {hub: pos, name: list_orders, risk: read}
      - {hub: pos, name: refund_order, risk: write}

companies:
  - id: acme
    name: Acme
    agents: [orders]

apps:
  - id: acme-server
    company: acme
    secret_env: ACME_APP_SECRET
