# Each needs its framework installed, and OPENAI_BASE_URL, OPENAI_API_KEY and MODEL set. Keep the ones that you want.
agents:
  - {name: pydantic-ai, kind: python, function: "with_pydantic_ai:handle"}
  - {name: openai-agents, kind: python, function: "with_openai_agents:handle"}
  - {name: langgraph, kind: python, function: "with_langgraph:handle"}
