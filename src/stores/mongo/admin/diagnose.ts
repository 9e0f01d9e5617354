import { describeError } from '../../../core/error-text.js';
import type { DiagnosticResult } from '../../../core/store/admin.store.js';
import type { StoreContext } from '../context.js';
import { STANDALONE_MESSAGE } from '../errors.js';
import { MIN_POOL_SIZE_TO_LISTEN } from '../notification-channel.js';
import { readLifetimeLimitSeconds } from '../transaction/lifetime.js';

export async function runDiagnostics(db: StoreContext): Promise<DiagnosticResult[]> {
  if (!db.supportsTransactions) return [{ check: 'transactions', ok: false, message: STANDALONE_MESSAGE }];
  const message = `Transactions work, and may stay open for ${await readLifetimeLimitSeconds(db)} s.`;
  return [{ check: 'transactions', ok: true, message }, await checkRescue(db), await checkNotifications(db)];
}

function runCheck(check: string, work: Promise<unknown>, success: string, failure: string): Promise<DiagnosticResult> {
  return work.then(
    () => ({ check, ok: true, message: success }),
    (error: unknown) => ({ check, ok: false, message: `${failure} ${describeError(error).error}` }),
  );
}

function checkRescue(db: StoreContext): Promise<DiagnosticResult> {
  return runCheck(
    'rescue',
    db.sessions.listOpenTransactions(),
    "Open transactions can be listed, so a worker's locks are released when its lease expires.",
    "The locks of a worker whose lease expired remain until the server's transactionLifetimeLimitSeconds. Allow $currentOp and killSessions for this user's own sessions.",
  );
}

async function checkNotifications(db: StoreContext): Promise<DiagnosticResult> {
  const check = 'notifications';
  const problem = 'Notifications do not arrive, so a task can wait for the next tick.';
  if (db.settings.notify && !db.channel.canTail) {
    const fix = `Raise the client's maxPoolSize from ${db.client.options.maxPoolSize} to at least ${MIN_POOL_SIZE_TO_LISTEN}.`;
    return { check, ok: false, message: `${problem} ${fix}` };
  }
  return runCheck(
    check,
    db.channel.verifyDelivery(),
    'Notifications arrive, so workers claim new tasks immediately.',
    `${problem} ${db.notifications.collectionName} must be a capped collection that this user can read and write.`,
  );
}
