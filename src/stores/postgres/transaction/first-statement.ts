import type { PoolClient, QueryConfig, QueryResult } from 'pg';
import { getQueryClass, type PgQuery, sendStatement } from '../driver/pipelined-query.js';
import { PREPARE } from '../driver/prepared-statements.js';

type Callback = (error: Error | null, result: QueryResult) => void;

/** A handler's statement with its tag, to be adapted before the client gets it. */
export function createQuery(client: PoolClient, tag: string, config: QueryConfig, callback: Callback): PgQuery {
  const Query = getQueryClass(client);
  const text = tag + config.text;
  // pg copies a config object by its property descriptors, which takes longer than the rest of the query.
  if (Object.keys(config).every(isTextOrValues)) return new Query(text, config.values, callback);
  // A name stands for one text, and the tag makes each text another.
  return new Query({ ...config, text, name: undefined }, undefined, callback);
}

function isTextOrValues(key: string): boolean {
  return key === 'text' || key === 'values';
}

/**
 * Makes the transaction's first statement take `begin` along in its packet, which saves a round trip for each task.
 * If `begin` fails the server skips the statement, so that never runs outside the transaction.
 */
export function beginWith(query: PgQuery, tag: string, begin: string, direct: boolean, onBegun: () => void): void {
  const original = Object.getPrototypeOf(query) as PgQuery;
  let begun = false;
  query.handleCommandComplete = (message, connection) => {
    if (begun) return original.handleCommandComplete.call(query, message, connection);
    begun = true;
    onBegun();
  };
  if (!query.requiresPreparation()) {
    query.text = `${tag}${begin};${query.text}`;
    return;
  }
  query.submit = (connection) => {
    connection.stream.cork();
    try {
      sendStatement(connection, { text: begin + PREPARE }, direct);
      return original.submit.call(query, connection);
    } finally {
      connection.stream.uncork();
    }
  };
}
