import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { Pool } from 'pg';
import { noop } from '../../../core/noop.js';
import type { DiagnosticResult } from '../../../core/store/admin.store.js';
import { queryObjects, type SqlExecutor } from '../driver/sql-executor.js';
import type { StoreContext } from '../store-context.js';

const NOTIFY_TIMEOUT_MS = 2_000;
const LONG_TRANSACTION_SECONDS = 300;

export async function runDiagnostics(db: StoreContext, appPool: Pool): Promise<DiagnosticResult[]> {
  return [await checkVacuum(db.longTimeout), await checkNotifications(db, appPool)];
}

/** Vacuum retains every row that the oldest snapshot might read, and claims have to scan those rows. */
export async function checkVacuum(
  executor: SqlExecutor,
  seconds: number = LONG_TRANSACTION_SECONDS,
): Promise<DiagnosticResult> {
  const blockers = await queryObjects<{ description: string; fix: string }>(
    executor,
    `SELECT format('The transaction of process %s (%s) has been open for %s s', pid,
        coalesce(nullif(application_name, ''), usename), round(date_part('epoch', now() - xact_start))) AS description,
      format('SELECT pg_terminate_backend(%s)', pid) AS fix
    FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
      AND coalesce(backend_xmin, backend_xid) IS NOT NULL AND xact_start < now() - interval '${seconds} s'
    UNION ALL SELECT format('The prepared transaction %L has been open since %s', gid, prepared), format('ROLLBACK PREPARED %L', gid)
    FROM pg_prepared_xacts WHERE database = current_database() AND prepared < now() - interval '${seconds} s'
    UNION ALL SELECT format('The replication slot %L is inactive', slot_name), format('SELECT pg_drop_replication_slot(%L)', slot_name)
    FROM pg_replication_slots WHERE NOT active AND xmin IS NOT NULL`,
  );
  const message = blockers
    .map(
      ({ description, fix }) =>
        `${description} and holds back vacuum, which slows the queue. If it is abandoned: ${fix}.`,
    )
    .join(' ');
  const okMessage = `No transaction that this role can see has been open for over ${seconds / 60} minutes.`;
  return { check: 'vacuum', ok: blockers.length === 0, message: message || okMessage };
}

/**
 * The NOTIFY is sent from another connection, as it is between instances. A pooler in transaction mode delivers only a
 * connection's own notifications.
 */
async function checkNotifications(db: StoreContext, appPool: Pool): Promise<DiagnosticResult> {
  const channel = `task_queue_check_${randomBytes(6).toString('hex')}`;
  const listener = await appPool.connect();
  listener.on('error', noop);
  const arrival = once(listener, 'notification', { signal: AbortSignal.timeout(NOTIFY_TIMEOUT_MS) });
  const send = async (): Promise<unknown> => {
    await listener.query(`LISTEN ${channel}`);
    return db.longTimeout.queryRows(`NOTIFY ${channel}`);
  };
  const ok = await Promise.all([arrival, send()]).then(
    () => true,
    () => false,
  );
  listener.release(true);
  const message = ok
    ? 'Notifications arrive, so workers wake at once.'
    : 'Notifications do not arrive, as behind a pooler in transaction mode, so a task can wait for the next tick. Connect workers directly, or through a pool in session mode.';
  return { check: 'notifications', ok, message };
}
