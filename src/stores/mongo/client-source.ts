import type { MongoClient } from 'mongodb';
import { InvalidInputError } from '../../core/errors.js';
import { objectOf, parseName, parseUnknown } from '../../core/validation/parsers.js';

/** The part of a Mongoose `Connection` that the store uses. */
export interface MongooseConnection {
  readonly name: string;
  asPromise(): Promise<unknown>;
  getClient(): unknown;
}

export type MongoStoreOptions =
  | {
      client: MongoClient;
      /** Default: the database in the client's URL. */
      db?: string;
    }
  | { connection: MongooseConnection };

/** Provides the app's client, whether the app uses the driver or Mongoose. */
export interface ClientSource {
  connect(): Promise<{ client: MongoClient; dbName: string | undefined }>;
  /** Returns the session of the calling code's transaction, if the app's library tracks it in the async context. */
  getAmbientSession?(): unknown;
}

interface MongooseInternals {
  base?: { transactionAsyncLocalStorage?: { getStore(): { session?: unknown } | undefined } };
}

const FIELD = 'mongoStore options';

const parseOptions = objectOf({ client: parseUnknown, db: parseName, connection: parseUnknown });

const hasMethod = (value: unknown, name: string): boolean => typeof Object(value)[name] === 'function';

/** The message has only the class of `value`, because a connection string or a client contains a password. */
function createWrongTypeError(field: string, expected: string, value: unknown): InvalidInputError {
  const actual = value === undefined || value === null ? value : `a ${String(Object(value).constructor?.name)}`;
  return new InvalidInputError(field, `must be ${expected}, but is ${actual}.`);
}

export function createClientSource(options: MongoStoreOptions): ClientSource {
  if (typeof options !== 'object' || hasMethod(options, 'startSession')) {
    throw createWrongTypeError(FIELD, '{ client } or { connection }, in braces', options);
  }
  const { client, db, connection } = parseOptions(options, FIELD);
  if (connection === undefined) {
    const isClient = hasMethod(client, 'withSession') && hasMethod(client, 'db');
    if (!isClient) throw createWrongTypeError(`${FIELD}.client`, 'a MongoClient', client);
    return { connect: async () => ({ client: client as MongoClient, dbName: db }) };
  }
  if (client !== undefined || db !== undefined) {
    throw new InvalidInputError(FIELD, 'take either { client, db } or { connection }, not both.');
  }
  if (!hasMethod(connection, 'getClient')) {
    throw createWrongTypeError(`${FIELD}.connection`, 'a Mongoose connection, such as mongoose.connection', connection);
  }
  return createMongooseSource(connection as MongooseConnection);
}

function createMongooseSource(connection: MongooseConnection & MongooseInternals): ClientSource {
  return {
    async connect() {
      await connection.asPromise();
      const client = connection.getClient() as MongoClient | undefined;
      if (client) return { client, dbName: connection.name };
      throw new InvalidInputError(`${FIELD}.connection`, 'is not open. Call mongoose.connect() before the app starts.');
    },
    getAmbientSession: () => connection.base?.transactionAsyncLocalStorage?.getStore()?.session,
  };
}
