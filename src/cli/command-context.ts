import type { Command } from 'commander';
import { connect, type Connection, type ConnectionOptions } from './connection.js';
import { printLine } from './output.js';

export interface GlobalOptions extends ConnectionOptions {
  json?: boolean;
}

export async function withConnection<T>(
  command: Command,
  work: (connection: Connection) => Promise<T>,
  { migrate = false } = {},
): Promise<T> {
  const connection = await connect(command.optsWithGlobals<GlobalOptions>(), migrate);
  try {
    return await work(connection);
  } finally {
    await connection.close();
  }
}

/** Prints `value` as JSON if `--json` is set, and otherwise as the text that `render` returns. */
export function printResult<T>(command: Command, value: T, render: (value: T) => string): void {
  printLine(command.optsWithGlobals<GlobalOptions>().json ? JSON.stringify(value, null, 2) : render(value));
}
