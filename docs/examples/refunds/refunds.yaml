agents:
  - {name: refunds, kind: python, function: "refunds:handle", skills: [basic]}
skills:
  - {id: basic, published: true}        # an app can call an agent only if it has a published skill
companies:
  - {id: acme, agents: [refunds]}
apps:
  - {id: shop, company: acme, secret: only-for-this-example}   # in production, use secret_env
