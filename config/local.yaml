# An agent on a model server of your own: vLLM, llama.cpp, Ollama, or anything else that is OpenAI-compatible.
# This small model runs on a CPU:
#
#   pip install torch 'transformers[serving]'
#   transformers serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --port 8001
#   ACME_APP_SECRET=a-long-random-secret tools/serve --config config/local.yaml

agents:
  - name: assistant
    description: A small local model.
    kind: openai
    base_url: http://127.0.0.1:8001/v1
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    # api_key_env: LOCAL_MODEL_KEY   # if the server wants a key
    max_tokens: 200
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
