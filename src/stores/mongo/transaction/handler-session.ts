import type { ClientSession } from 'mongodb';
import { TaskQueueError } from '../../../core/errors.js';

interface SessionGuard {
  /** Called when the driver serializes a command. It throws to prevent the command. */
  beforeSend(): void;
  /** Called when the handler requests a partial rollback, which MongoDB can only do by rolling back everything. */
  markRollbackOnly(reason: unknown): void;
}

function createMisuseError(method: string): TaskQueueError {
  return new TaskQueueError(
    'TRANSACTION_MISUSE',
    `task.session.${method}() is not allowed: the queue commits when the handler returns, and rolls back when it throws. Use task.outsideTransaction() for a transaction of your own.`,
  );
}

/**
 * Returns `task.session`: a proxy of `session` that cannot end the transaction and never reports that it has ended.
 * Otherwise the driver would send late commands outside any transaction, and Mongoose would silently remove the
 * session from the documents that were read with it.
 */
export function createHandlerSession(session: ClientSession, guard: SessionGuard): ClientSession {
  const { serverSession } = session as unknown as { serverSession: { id: unknown } };
  const { id } = serverSession;
  const getGuardedId = (): unknown => (guard.beforeSend(), id);

  const overrides: Record<PropertyKey, unknown> = {
    __proto__: null,
    id,
    hasEnded: false,
    serverSession: Object.create(serverSession, { id: { get: getGuardedId } }),
    inTransaction: () => true,
    startTransaction: () => {
      throw createMisuseError('startTransaction');
    },
    commitTransaction: () => Promise.reject(createMisuseError('commitTransaction')),
    abortTransaction: () => {
      const error = createMisuseError('abortTransaction');
      guard.markRollbackOnly(error);
      return Promise.reject(error);
    },
    endSession: () => Promise.resolve(),
    withTransaction: async (work: (session: ClientSession) => Promise<unknown>) => {
      try {
        return await work(proxy);
      } catch (error) {
        guard.markRollbackOnly(error);
        throw error;
      }
    },
  };
  const proxy: ClientSession = new Proxy(session, {
    get: (target, key, receiver): unknown => (key in overrides ? overrides[key] : Reflect.get(target, key, receiver)),
  });
  return proxy;
}
