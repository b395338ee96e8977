"""The fixed limits of tools and hubs. docs/hubs.md says what happens past each."""

from app.limits import KIB, MIB

TOOL_TURNS = 50
CALLS_PER_TURN = 64
AGENT_TOOLS = 128  # the most that OpenAI's and DeepSeek's APIs take
TOOL_RESULT_CHARS = 256 * KIB
TOOL_SHAPE_BYTES = 256 * KIB
VALIDATION_SECONDS = 0.5  # of processor time
HUB_RESPONSE_BYTES = 8 * MIB
LISTING_PAGES = 100
LISTING_SECONDS = 60
HUB_IDLE_SECONDS = 300
HUB_RETRIES = 2

TICKET_SECONDS = 1800
NOTICE_SECONDS = 10
NOTICE_WAITS = (15, 60, 300, 1800, 7200, 18000, 36000)  # seconds from each attempt to the next
