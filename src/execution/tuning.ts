// Every constant that tunes the worker. None of them affects the exactly-once guarantee.

// Claim

/** A worker claims more tasks than it has free slots only if it expects to start them within this time. */
export const PREFETCH_WINDOW_MS = 50;
/** A claimed task that has not started after this time is released, so that another worker can run it. */
export const PREFETCH_TIMEOUT_MS = 3 * PREFETCH_WINDOW_MS;
/** Bounds the number of tasks in one claim, and so the duration of its statement. */
export const MAX_CLAIM_SIZE = 2_000;
/** The target for the total size of one claim's payloads. */
export const CLAIM_BYTES = 4 * 1024 * 1024;
/** A claim is at most this many times as large as recent ones, because tasks slow down as more of them run at once. */
export const CLAIM_GROWTH_FACTOR = 4;
/** The moving average of a handler's duration covers about this many calls. */
export const DURATION_SAMPLE_COUNT = 32;
/** Claiming stops while this many settlements are pending, so that a slow store cannot make them pile up in memory. */
export const MAX_PENDING_SETTLEMENTS = 4_000;
/** Added to a budget so that floating-point error cannot round `budget / cost` down to 0. */
export const BUDGET_EPSILON = 1e-6;

// Types with limits

/** A candidate that another transaction has locked is skipped for this long, so that it does not block later tasks. */
export const LOCKED_TASK_SKIP_MS = 1_000;
/** A candidate query covers at least this many groups, because a smaller page would cost about the same. */
export const MIN_PAGE_GROUPS = 16;
/** Bounds the duration of a candidate query. Only a query that loads the successor cache covers more groups. */
export const MAX_PAGE_GROUPS = 500;
/** A query that finds no new work is followed by a pause this many times as long, which bounds the database load. */
export const QUERY_PAUSE_FACTOR = 4;
/** How many active groups are tracked among blocked ones. Each may cost a query during a pause. */
export const MAX_ACTIVE_GROUPS = 100;
/** A candidate query lists this many tasks of each ordered group. Claims wait for it, so refills list the rest. */
export const SNAPSHOT_DEPTH = 2;
/** Up to this many due successors go in one claim, because a second statement would cost more than the overlap saves. */
export const MIN_SUCCESSOR_CLAIM_LIMIT = 400;
/** Each refill multiplies the length of a group's cached list by this, so that short groups cost little. */
export const REFILL_GROWTH_FACTOR = 8;
/** These two bound the memory and the duration of a refill: for one group, and for all groups of a type. */
export const MAX_GROUP_QUEUE_LENGTH = 128;
export const MAX_CACHED_SUCCESSORS = 128_000;
/** Bounds the memory of `StarvedGroupTracker`, which never learns that another worker has served a group. */
export const MAX_STARVED_GROUPS = 50_000;

// Run

/** The minimum time between two writes of an attempt's progress. */
export const PROGRESS_INTERVAL_MS = 500;
/** After this time, all quarantined tasks but the next are released, so that other workers share the slow ones. */
export const QUARANTINE_HOLD_TIMEOUT_MS = 1_000;

// Settle

/** These two bound one settle statement. */
export const SETTLE_BATCH_SIZE = 2_000;
export const SETTLE_BATCH_BYTES = 4 * 1024 * 1024;
/** While more tasks are about to run, a settlement is buffered for up to this long to increase the batch size. */
export const LINGER_MS = 30;
/** The pause before settlements that were locked or failed are sent again. */
export const SETTLE_RETRY_MS = 100;

// Maintenance

/** The heartbeat interval is a quarter of the lease, but at most this, because reconciling follows the heartbeat. */
export const MAX_HEARTBEAT_INTERVAL_MS = 2_000;
/** An idle worker reconciles once in this many heartbeats, to find a claim that committed after it had timed out. */
export const IDLE_RECONCILE_HEARTBEATS = 8;
/** The minimum time between two promotions, so that tasks that become due together are promoted together. */
export const MIN_PROMOTE_INTERVAL_MS = 5;
/** Bounds the number of schedules in one transaction. */
export const TRIGGER_BATCH_SIZE = 200;
/** How often declared schedules are compared with the stored ones, once they have been found equal. */
export const SCHEDULE_SYNC_INTERVAL_MS = 60_000;
/** Pruning runs at a tenth of the shortest retention, but at least this often. */
export const MAX_PRUNE_INTERVAL_MS = 30_000;
/** Between two batches, pruning pauses for half as long as a batch took, but at most this. */
export const MAX_PRUNE_PAUSE_MS = 1_000;
/** At shutdown, the time for settling and deregistering after the handlers have ended. Rescue covers what remains. */
export const DEREGISTER_TIMEOUT_MS = 3_000;
