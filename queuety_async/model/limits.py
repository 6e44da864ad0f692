"""The limits, which Lua has as `LIMITS`. `docs/guarantees.md` lists those that users meet."""

VALUE_BYTES = 16 * 1024 * 1024
COMMIT_BYTES = STATE_BYTES = 64 * 1024 * 1024
BUNDLE_BYTES = 512 * 1024 * 1024
# A read that needs more of an archived run than this brings it back.
LOAN_BYTES = 8 * 1024 * 1024
# A reply, or a page of one, ends with the value that passes this.
REPLY_BYTES = 1_000_000
# About a megabyte. A longer list is read in pages.
SHORT_LIST_SEGMENTS = 512
RECORDS_A_CHECKPOINT = 128
NESTING = 100
DIGITS = 4_000
TOP_LEVEL_KEYS = 10_000
NAME_LENGTH = 200
KEY_LENGTH = 1_000
INDEXED_KEYS = 16
# Of an indexed value, as JSON.
INDEXED_BYTES = 256
MAILBOX_DEPTH = 1_000
CHART_DEPTH = 16
# Leaves that are active at once.
CHART_WIDTH = 64
# Transitions in a row that no event or action comes between.
EVENTLESS_STEPS = 100
EFFECTS = 10_000
# With more effects than this, those on runs follow the commit, by way of the outbox.
DIRECT_EFFECTS = 1_000
CAPTURED_LOGS = 200
PAGE = 10_000
COPIED_ITEMS = 50_000_000
SHARDS = 256
CRASHES_UNTIL_SUSPECT = 3
CRASHES = 5
DURATION_DAYS = 36_500
COST_UNITS = 10**12
