"""The fixed limits on what callers, models, hubs and files may ask of the server. Each is set above real use.

docs/limits.md says what happens past each.
"""

KIB = 1024
MIB = 1024 * KIB

# HTTP
BODY_BYTES = MIB
BODY_SECONDS = 30
IDLE_CONNECTION_SECONDS = 75  # also the time that a client has for its headers
STALLED_READER_SECONDS = 60
LISTENERS = 1000
LIST_LENGTH = 500

# MCP
BATCH_MESSAGES = 32
RPC_ID_BYTES = 256
REQUEST_ID_BYTES = 128
MESSAGE_BYTES = 16 * KIB
SSE_EVENT_BYTES = 1000 * KIB  # stock clients drop events over 1 MiB
RETRY_LISTENERS = 32

# Chat completions
CHAT_MESSAGES = 2048
CHAT_RETRY_SECONDS = 3600  # stock clients wait 10 minutes for each of three attempts
CHAT_CANDIDATES = 32

# Runs
LIVE_RUNS = 20_000
FEW_RUNS = 250
STARTING_RUNS = 128
LAG_SECONDS = 0.25
LAG_WAIT_SECONDS = 3
QUEUED_TURNS = 100
RECOVERIES = 5
IDEMPOTENCY_DAYS = 90
PAUSE_DAYS = 7
BACKOFF_SECONDS = 15
PROMPT_CHARS = 4 * MIB
OUTPUT_BYTES = 4 * MIB
RUN_CHARS = 64 * MIB
CACHE_CHARS = 8 * MIB
EXPANDED_BYTES = 8 * RUN_CHARS
DEFINITION_CACHE_BYTES = 16 * MIB

# Headers of a model agent or a hub
HEADERS = 32

# An agent's `output_schema`
OUTPUT_SCHEMA_BYTES = 32 * KIB
OUTPUT_SCHEMA_DEPTH = 24
# Subjects, labels and search
SUBJECT_CHARS = 256
LABELS = 16
LABEL_NAME_CHARS = 64
LABEL_VALUE_CHARS = 256
PHRASE_CHARS = 500
FILTER_CHARS = 256
AUDIT_REASON_CHARS = 1000

# Teams
ROUNDS = 20
TEAM_AGENTS = 64
ORDER_STEPS = 128
FALLBACK_BACKENDS = 8
PLAN_TASKS = 64
PLAN_CHARS = 100_000
RUN_KEYS = 100
IDEMPOTENCY_KEY_BYTES = 256
SESSION_ID_CHARS = 256
SESSION_AGENTS = 256
SESSION_REGISTRATIONS = 250  # so that a session's whole stream is one page

# Tools and hubs
TOOL_TURNS = 50
CALLS_PER_TURN = 64
AGENT_TOOLS = 128  # the most that OpenAI's and DeepSeek's APIs take
TOOL_RESULT_CHARS = 256 * KIB
TOOL_SHAPE_BYTES = 256 * KIB
TOOL_SHAPE_DEPTH = 100
SCHEMA_CHECK_SECONDS = 5  # of processor time, in a thread
VALIDATION_SECONDS = 0.5  # of processor time
PATTERN_CHARS = 100_000
HUB_RESPONSE_BYTES = 8 * MIB
LISTING_PAGES = 100
LISTING_SECONDS = 60
HUB_IDLE_SECONDS = 300
HUB_RETRIES = 2
HUB_REDIRECTS = 5  # for one request
HUB_VARIABLES = 256
HUB_LOG_LINES = 1000  # a minute
PUBLISH_CHECK_SECONDS = 10
TICKET_SECONDS = 1800
NOTICE_SECONDS = 10
NOTICE_WAITS = (15, 60, 300, 1800, 7200, 18000, 36000)  # seconds from each attempt to the next
NOTICE_HOLD_SECONDS = 86400
NOTICES_AT_ONCE = 32

# Exported traces
SPANS_AT_ONCE = 128
SPAN_REFUSALS = 3
SPAN_TEXT_CHARS = 8 * KIB

# People
WAITING_APPROVALS = 10_000  # of one app, unless it has a limit of its own
APPROVAL_SECONDS = 30 * 86400
READ_REPEAT_SECONDS = 600
REASON_CHARS = 2000
RELAY_SECONDS = 20  # longer than a lease, so that another node can take over from one that has died
SECRET_OVERLAP_SECONDS = 30 * 86400

# Secrets and tokens
SHORTEST_SECRET_CHARS = 6  # clients of the team API already have tokens of this length
STRONG_SECRET_CHARS = 16
GUESS_BURST = 20
GUESS_SECONDS = 1

# Python agents
SLEEP_DAYS = 366
RUN_STEPS = 50_000
STEP_THREADS = 64
HTTP_STEP_BYTES = 32 * MIB
TRACEBACK_CHARS = 20_000

# Config files
CONFIG_BYTES = 4 * MIB
CONFIG_VALUES = 500_000
CONFIG_DEPTH = 32

# Other files that commands read
EXPORT_LINE_BYTES = 256 * MIB  # above the largest event, however it is escaped
ANCHOR_BYTES = 64 * MIB  # a receipt may come inside a whole result
ERASURE_LIST_BYTES = 2048 * MIB  # over 50 million runs

# Evaluations
EVAL_JOBS = 256
