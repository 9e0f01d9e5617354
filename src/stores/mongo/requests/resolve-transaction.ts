import type { ClientSession } from 'mongodb';
import { InvalidInputError } from '../../../core/errors.js';
import { createInvalidInputError } from '../../../core/validation/parsers.js';
import type { ClientSource } from '../client-source.js';
import type { Database } from '../database.js';

export function resolveTransaction(
  db: Database,
  source: ClientSource,
  explicit: unknown,
  ambient: unknown,
): ClientSession | undefined {
  const attempt = db.settings.attemptStorage.getStore();
  return (
    parseActiveSession(db, explicit, 'session') ??
    parseActiveSession(db, ambient, 'transaction()') ??
    parseActiveSession(db, source.getAmbientSession?.(), "Mongoose's transaction") ??
    (attempt?.transactional ? (attempt.transaction.handle as ClientSession) : undefined)
  );
}

/** Returns undefined if `value` is absent, or is a session that has no open transaction. */
function parseActiveSession(db: Database, value: unknown, field: string): ClientSession | undefined {
  if (value === undefined || value === null) return undefined;
  const session = value as ClientSession & { client?: unknown };
  if (typeof session.inTransaction !== 'function') {
    const expected = 'a MongoDB ClientSession, such as the one that withTransaction() passes';
    throw createInvalidInputError(field, expected, value);
  }
  if (!session.inTransaction()) return undefined;
  if (session.client === db.client) return session;
  const problem = "belongs to another MongoClient than the queue's. Pass that client or connection to mongoStore().";
  throw new InvalidInputError(field, problem);
}
