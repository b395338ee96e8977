# Agents on OpenAI, through its Responses API.
#
#   OPENAI_API_KEY=... ACME_APP_SECRET=a-long-random-secret tools/serve --config config/openai.yaml

agents:
  - name: assistant
    description: Answers general questions.
    kind: openai               # the key comes from OPENAI_API_KEY; the model is gpt-6-luna
    extra_body: {reasoning: {effort: low}}
    price: {input: 0.1, cached_input: 0.01, output: 0.5}   # per million tokens; see the current price list
    skills: [brief]
  - name: triage
    description: Sorts a customer's message.
    kind: openai
    skills: [brief]
    output_schema:             # partners get the parsed value as `output`
      type: object
      properties:
        topic: {type: string, enum: [refund, delivery, other]}
        urgent: {type: boolean}
      required: [topic, urgent]
      additionalProperties: false

skills:
  - id: brief
    published: true
    instructions: Answer in one or two sentences.

companies:
  - id: acme
    name: Acme
    agents: [assistant, triage]

apps:
  - id: acme-server
    company: acme
    secret_env: ACME_APP_SECRET
