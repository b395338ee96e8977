server:
  sse_retry_seconds: 0.2
  drain_seconds: 0
  allowed_private_hosts:
  - 127.0.0.1
agents:
- skills:
  - basic
  - house-style
  name: writer
  kind: openai
  base_url: http://127.0.0.1:18427/models/writer
  role: drafts answers
  system_prompt: 'You write plainly.

    Never guess.'
  capabilities:
  - sql
  temperature: 0.2
  max_tokens: 300
  price:
    input: 1.5
    output: 6
- skills:
  - basic
  name: critic
  kind: deepseek
  base_url: http://127.0.0.1:18427/models/critic
  role: looks for mistakes
  description: Sceptical.
  max_tokens: 200
- skills:
  - basic
  name: judge
  kind: openai
  base_url: http://127.0.0.1:18427/models/judge
  model: judge-1
  system_prompt: You decide.
  extra_body:
    top_p: 0.9
    stream_options: null
    metadata:
      desk:
      - a
      - 1
      - true
- skills:
  - basic
  name: supervisor
  kind: openai
  base_url: http://127.0.0.1:18427/models/supervisor
  model: lead-1
- skills:
  - basic
  name: chat
  kind: openai
  base_url: http://127.0.0.1:18427/models/chat
  system_prompt: You remember what you are told.
- skills:
  - basic
  name: cached
  kind: openai
  base_url: http://127.0.0.1:18427/models/cached
  cache: true
- skills:
  - basic
  name: slow
  kind: openai
  base_url: http://127.0.0.1:18427/models/slow
  timeout: 0.3
- skills:
  - basic
  name: broken
  kind: openai
  base_url: http://127.0.0.1:18427/models/broken
- skills:
  - desk
  - house-style
  name: clerk
  kind: deepseek
  base_url: http://127.0.0.1:18427/models/clerk
  system_prompt: You work at the desk.
- skills:
  - banking
  name: teller
  kind: openai
  base_url: http://127.0.0.1:18427/models/teller
- skills:
  - packing
  name: packer
  kind: openai
  base_url: http://127.0.0.1:18427/models/packer
- skills:
  - basic
  name: spare
  kind: fallback
  system_prompt: Stand by.
  backends:
  - name: broken
    kind: openai
    base_url: http://127.0.0.1:18427/models/broken
  - name: b
    kind: openai
    base_url: http://127.0.0.1:18427/models/b
- skills:
  - desk
  name: relief
  kind: fallback
  backends:
  - name: tiring
    kind: deepseek
    base_url: http://127.0.0.1:18427/models/tiring
  - name: fresh
    kind: openai
    base_url: http://127.0.0.1:18427/models/fresh
    system_prompt: You take over.
- skills:
  - basic
  name: mock
  message_template: '{name} heard: {msg}'
- skills:
  - basic
  name: echo
  kind: echo
- skills:
  - basic
  name: webhook
  kind: http
  url: http://127.0.0.1:18427/webhook
- skills:
  - basic
  name: program
  kind: cli
  command: echo
  args:
  - 'printed:'
companies:
- id: acme
  agents:
  - writer
  - critic
  - judge
  - supervisor
  - chat
  - cached
  - slow
  - broken
  - clerk
  - teller
  - packer
  - spare
  - relief
  - mock
  - echo
  - webhook
  - program
  - panel
  - brief
- id: rival
  agents:
  - writer
  - critic
  - judge
  - supervisor
  - chat
  - cached
  - slow
  - broken
  - clerk
  - teller
  - packer
  - spare
  - relief
  - mock
  - echo
  - webhook
  - program
  - panel
  - brief
apps:
- id: acme-server
  company: acme
  secret: acme-server-secret
  limits: {}
  callback_url: http://127.0.0.1:18427/notices
- id: rival-server
  company: rival
  secret: rival-server-secret
  limits: {}
teams:
- name: panel
  agents:
  - writer
  - critic
  - judge
  strategy: debate
  rounds: 1
- name: brief
  agents:
  - chat
  context:
    window: 2
    max_chars: 20
hubs:
- id: pos
  url: http://127.0.0.1:18427/hubs/pos
- id: depot
  url: http://127.0.0.1:18427/hubs/depot
- id: bank
  url: http://127.0.0.1:18427/hubs/bank
  auth: oauth
  client_id: agentlog
skills:
- id: basic
  published: true
- id: house-style
  published: true
  instructions: Use short sentences.
- id: desk
  published: true
  instructions: Look an order up before you refund it.
  tools:
  - hub: pos
    name: look
    risk: read
  - hub: pos
    name: refund
- id: packing
  published: true
  instructions: Look an order up before you refund it.
  tools:
  - hub: depot
    name: look
    risk: read
  - hub: depot
    name: refund
- id: banking
  published: true
  instructions: Look an order up before you refund it.
  tools:
  - hub: bank
    name: look
    risk: read
  - hub: bank
    name: refund
