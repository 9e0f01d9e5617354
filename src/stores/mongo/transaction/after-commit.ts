import type { ClientSession } from 'mongodb';
import { noop } from '../../../core/noop.js';

/** Keyed by the driver's record of one transaction, which is replaced when the session starts another. */
const callbacksByTransaction = new WeakMap<object, Array<() => void>>();
const hookedSessions = new WeakSet<ClientSession>();

const getTransaction = (session: ClientSession): object => (session as unknown as { transaction: object }).transaction;

/**
 * Calls `callback` when the transaction of `session` has committed, or now if there is no session. If the reply to the
 * commit is lost, it is never called, so correctness must not depend on it.
 */
export function runAfterCommit(session: ClientSession | undefined, callback: (elapsedMs: number) => void): void {
  if (!session) return callback(0);
  const registeredAt = performance.now();
  callbacksByTransaction
    .getOrInsert(getTransaction(session), [])
    .push(() => callback(performance.now() - registeredAt));
  installCommitHook(session);
}

/** Wraps `session.commitTransaction`, because the driver has no commit event. `proxy` is a proxy of `session`. */
export function installCommitHook(session: ClientSession, proxy = session): void {
  if (hookedSessions.has(session)) return;
  hookedSessions.add(session).add(proxy);
  const commitTransaction = session.commitTransaction.bind(session);
  session.commitTransaction = async (...options) => {
    const transaction = getTransaction(session);
    await commitTransaction(...options);
    for (const callback of callbacksByTransaction.get(transaction)?.splice(0) ?? []) Promise.try(callback).catch(noop);
  };
}
