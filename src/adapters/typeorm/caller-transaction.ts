import type { Client, PoolClient } from 'pg';
import type { QueryRunner } from 'typeorm';
import { InvalidInputError } from '../../core/errors.js';
import type { EnginePool } from '../../stores/postgres/driver/engine-pool.js';
import { queryTextRows } from '../../stores/postgres/driver/sql-executor.js';
import type { CallerTransaction } from '../../stores/postgres/store-context.js';
import type { TaskRunner } from './transaction-types.js';

/** Statements go straight to the runner's connection: TypeORM's query log would print their payloads. */
export function callerTransaction(runner: QueryRunner, pool: EnginePool): CallerTransaction {
  const { business } = runner as Partial<TaskRunner>;
  const guarded = !business && runner.isTransactionActive;
  return {
    get begun() {
      return business?.begun ?? true;
    },
    async queryRows(text, values) {
      const client = runner.isReleased ? undefined : ((await runner.connect()) as PoolClient);
      // A released runner still hands out its connection, which someone else has by now.
      if (!client || runner.isReleased || (guarded && !runner.isTransactionActive)) throw transactionEnded();
      return guarded
        ? pool.executeOnClient(client, { text, values }, onceEnded(client))
        : queryTextRows(client, text, values);
    },
    afterCommit(callback) {
      if (business) business.wrote(runner as TaskRunner, callback);
      else if (runner.isTransactionActive) commitCallbacks(runner).push(callback);
      else callback();
    },
  };
}

function transactionEnded(): InvalidInputError {
  return new InvalidInputError(
    'manager',
    'belongs to a transaction that has ended. Await the call inside the transaction.',
  );
}

/**
 * TypeORM calls a transaction active until its ROLLBACK is answered, and a statement that is queued behind that would
 * commit by itself. So the server's own word is checked at the moment of sending.
 */
function onceEnded(client: PoolClient): () => Error | undefined {
  const session = sessionOf(client);
  const { endings } = session;
  return () => (session.endings === endings ? undefined : transactionEnded());
}

const sessions = new WeakMap<PoolClient, { endings: number }>();

/** Counts the replies after which the connection was in no transaction. */
function sessionOf(client: PoolClient): { endings: number } {
  const known = sessions.get(client);
  if (known) return known;
  const session = { endings: 0 };
  sessions.set(client, session);
  // Ahead of the client's own listener, which sends the next statement.
  (client as unknown as Client).connection.prependListener('readyForQuery', ({ status }: { status: string }) => {
    if (status === 'I') session.endings++;
  });
  return session;
}

const callbacksOf = new WeakMap<QueryRunner, Array<() => void>>();

/** Watches this one runner. A subscriber would be called for each of the app's statements. */
function commitCallbacks(runner: QueryRunner): Array<() => void> {
  const known = callbacksOf.get(runner);
  if (known) return known;
  const callbacks: Array<() => void> = [];
  callbacksOf.set(runner, callbacks);
  const commit = runner.commitTransaction.bind(runner);
  const rollback = runner.rollbackTransaction.bind(runner);
  runner.commitTransaction = async () => {
    await commit();
    if (!runner.isTransactionActive) for (const callback of callbacks.splice(0)) callback();
  };
  runner.rollbackTransaction = async () => {
    await rollback();
    if (!runner.isTransactionActive) callbacks.length = 0;
  };
  return callbacks;
}
