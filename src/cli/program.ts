import { realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { oneOf } from '../core/validation/parsers.js';
import { rejectRepeatedOptions } from './arguments.js';
import { addActionCommands } from './commands/actions.js';
import { addDoctorCommand } from './commands/doctor.js';
import { addEnqueueCommand } from './commands/enqueue.js';
import { addMigrateCommand } from './commands/migrate.js';
import { addOverviewCommands } from './commands/overview.js';
import { addTaskCommands } from './commands/tasks.js';
import { EXIT_CODES, reportError } from './cli-error.js';

const HELP_FOOTER = `
The database is DATABASE_URL or MONGODB_URL, from the environment or from .env.

Examples:
  nestjs-task-queue list --ref order:1042
  nestjs-task-queue retry --type sendMail --error "timed out"
  nestjs-task-queue enqueue sendMail '{"to":"ada@example.com"}' --delay 10m

Exit codes:
  ${EXIT_CODES.ok}  success
  ${EXIT_CODES.rejected}  a task or schedule was not found or was skipped, or doctor found a problem
  ${EXIT_CODES.usage}  invalid arguments or input; nothing was changed
  ${EXIT_CODES.database}  the database failed, or its schema is incompatible with this release`;

const parseStoreKind = oneOf('postgres', 'mongodb');

/** Returns the exit code. */
export async function runProgram(argv: string[]): Promise<number> {
  const { version } = createRequire(realpathSync(argv[1]!))('nestjs-task-queue/package.json') as { version: string };
  const program = new Command('nestjs-task-queue')
    .version(version)
    .description("Inspect and manage an app's task queue.")
    .option('--url <url>', 'the database, instead of DATABASE_URL or MONGODB_URL')
    .option('--dotenv <file>', 'read those variables from this file')
    .option('--store <kind>', 'postgres or mongodb, when both are set', (kind) => parseStoreKind(kind, '--store'))
    .option('--db <name>', 'the MongoDB database, if not the one in the URL')
    .option('--schema <name>', 'the module\'s schema option (default: "task_queue")')
    .option('--json', 'print JSON instead of text')
    .configureHelp({ showGlobalOptions: true })
    .addHelpText('after', HELP_FOOTER)
    .exitOverride();

  addMigrateCommand(program);
  addOverviewCommands(program);
  addTaskCommands(program);
  addActionCommands(program);
  addEnqueueCommand(program);
  addDoctorCommand(program);
  rejectRepeatedOptions(program);
  try {
    await program.parseAsync(argv);
    return EXIT_CODES.ok;
  } catch (error) {
    return reportError(error);
  }
}
