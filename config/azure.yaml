# An agent on Azure OpenAI. Put in the names of your resource and of your deployment.
#
#   AZURE_OPENAI_API_KEY=... ACME_APP_SECRET=a-long-random-secret tools/serve --config config/azure.yaml

agents:
  - name: assistant
    description: Answers general questions.
    kind: openai
    base_url: https://your-resource.openai.azure.com/openai/v1
    api: responses
    model: your-deployment
    headers_env: {api-key: AZURE_OPENAI_API_KEY}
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
