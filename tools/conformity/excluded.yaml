# What tools/conformance leaves out. A name is a scenario, which is not run, or `scenario:check`, which may fail.
server:
  - reason: The server has tools only, and declares nothing else.
    names:
      - completion-complete
      - logging-set-level
      - tools-call-with-logging
      - prompts-*
      - resources-*
      - sep-2164-resource-not-found
      - sep-2640-skills-*
      - caching:sep-2549-prompts-*
      - caching:sep-2549-resources-*
  - reason: An agent's answer is text.
    names: [tools-call-image, tools-call-audio, tools-call-embedded-resource, tools-call-mixed-content]
  - reason: An agent never asks its caller for input, sampling or roots.
    names:
      - tools-call-sampling
      - tools-call-elicitation
      - elicitation-*
      - input-required-result-*
      - tasks-mrtr-*
  - reason: It needs a tool with a schema of the suite's choosing, and every agent has the same three arguments.
    names: [json-schema-2020-12, http-custom-header-server-validation]
  - reason: No tool requires a capability. A client that does not declare tasks gets a stream.
    names:
      - tasks-required-task-error
      - server-stateless:sep-2575-server-rejects-undeclared-capability
      - server-stateless:sep-2575-missing-capability-http-400
  - reason: It needs a tool that never runs as a task, and every agent does for a client that declares tasks.
    names:
      - tasks-lifecycle:tasks-sync-tool-call
      - tasks-request-headers:tasks-headers-tolerate-mcp-method-on-tools-call
      - tasks-dispatch-and-envelope:sep-2663-legacy-task-param-ignored
      - tasks-dispatch-and-envelope:tasks-result-type-complete-on-non-task-responses
  - reason: It needs a task that ends in a JSON-RPC error, and a run that fails ends in a tool result.
    names: ["tasks-lifecycle:sep-2663-tasks-get-status-failed"]
  - reason: The suite itself skips it.
    names: [tasks-status-notifications]
client:
  - reason: A grant is given by a person in a browser, as a bearer token. These are optional extensions for other ways.
    names: [auth/client-credentials-*, auth/enterprise-managed-authorization, auth/wif-jwt-bearer, auth/dpop*]
  - reason: The hub client uses tools only. The skills of this extension are not agentlog's.
    names: [sep-2640-client-*]
  - reason: A run has nobody to ask, so the hub client does not declare elicitation, and answers no request for input.
    names:
      - elicitation-*
      - sep-2322-client-request-state:sep-2322-client-request-state-echoed
      - sep-2322-client-request-state:sep-2322-client-jsonrpc-id-different
      - sep-2322-client-request-state:sep-2322-client-no-state-omitted
  - reason: The server publishes no client ID metadata document. It registers itself, or uses the hub's `client_id`.
    names: ["auth/basic-cimd:cimd-client-id-used"]
