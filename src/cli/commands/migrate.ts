import type { Command } from 'commander';
import { postgresMigrationSql } from '../../stores/postgres/migration-sql.js';
import { printResult, withConnection, type GlobalOptions } from '../command-context.js';
import { EXIT_CODES, CliError } from '../cli-error.js';

export function addMigrateCommand(program: Command): void {
  program
    .command('migrate')
    .description("create or upgrade the queue's tables")
    .option('--sql', "print PostgreSQL's migration instead, without connecting; it is safe to run again")
    .action(async ({ sql }: { sql?: boolean }, command: Command) => {
      const options = command.optsWithGlobals<GlobalOptions>();
      if (sql) return printResult(command, { sql: getMigrationSql(options) }, (printed) => printed.sql);
      await withConnection(command, ({ queue }) => queue.open(), { migrate: true });
      printResult(command, { upToDate: true }, () => 'The schema is up to date.');
    });
}

function getMigrationSql({ schema, store }: GlobalOptions): string {
  if (store === 'mongodb') throw new CliError(EXIT_CODES.usage, 'MongoDB has no SQL. Run migrate without --sql.');
  try {
    return postgresMigrationSql(schema);
  } catch (error) {
    throw new CliError(EXIT_CODES.usage, (error as Error).message);
  }
}
