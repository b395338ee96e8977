# Mock agents that need no key and no network: the smallest config that serves a partner.
#
#   ACME_APP_SECRET=a-long-random-secret tools/serve --config config/demo.yaml

agents:
  - name: alpha
    kind: mock
    message_template: "alpha received: {msg}"
    skills: [brief]            # partners see only agents that have a published skill
  - name: beta
    kind: mock
    message_template: "beta processed: {msg}"
    delay: 0.5                 # seconds; long enough to watch progress, resume and cancel
    skills: [brief]

teams:
  - name: panel                # offered to partners like any agent
    description: alpha and beta debate, and alpha concludes.
    strategy: debate
    agents: [alpha, beta]
    rounds: 1

skills:
  - id: brief
    published: true
    instructions: Answer briefly.

companies:
  - id: acme
    name: Acme
    agents: [alpha, beta, panel]

apps:
  - id: acme-server            # the App ID, and the user name in Basic auth
    company: acme
    secret_env: ACME_APP_SECRET
