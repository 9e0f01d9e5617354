import { execFileSync } from 'node:child_process';
import { Command, InvalidArgumentError, Option } from 'commander';
import { type ChaosOptions, runChaos } from './run.ts';

function parseCount(text: string): number {
  const digits = text.trim().replaceAll(/[,_]/g, '');
  if (/^\d{1,9}$/.test(digits)) return Number(digits);
  throw new InvalidArgumentError('Expected a non-negative integer of at most 9 digits.');
}

const options = new Command('npm run chaos --')
  .description('Runs tasks on a private server under faults, and checks that each committed exactly once.')
  .addOption(new Option('--store <name>').choices(['postgres', 'mongo']).default('postgres'))
  .option('--seed <number>', 'fixes the tasks and the order of the faults', parseCount, 1)
  .option('--tasks <number>', 'at least this many tasks', parseCount, 1_000_000)
  .option('--faults <number>', 'at least this many faults', parseCount, 500)
  .addOption(new Option('--sabotage <part>', 'disable a part, to see the run fail').choices(['outcome', 'limits']))
  .parse()
  .opts<ChaosOptions>();

const bundleArgs = ['scripts/bundle.mjs', 'test/chaos/worker.ts'];
let printedAt = performance.now();
const { auditInput, violations, stuck, pruned, faults, seconds } = await runChaos({
  ...options,
  workerBundle: execFileSync(process.execPath, bundleArgs, { encoding: 'utf8' }).trim(),
  onProgress(tasks, count) {
    if (performance.now() - printedAt < 10_000) return;
    printedAt = performance.now();
    console.log(`${tasks} tasks, ${count} faults`);
  },
});

const printCount = (name: string, count: number, note = '') =>
  console.log(`${String(count).padStart(9)}  ${name}${note && `: ${note}`}`);

console.log(`\n${options.store}, seed ${options.seed}, ${seconds.toFixed(0)} s`);
printCount('tasks accepted', auditInput.accepted.size);
for (const status of ['COMPLETED', 'ERROR', 'CANCELLED']) {
  printCount(`  ${status}`, auditInput.finishedTasks.filter((task) => task.status === status).length);
}
printCount('  pruned during the run', pruned);
const total = Object.values(faults).reduce((sum, count) => sum + count, 0);
printCount('faults', total);
for (const [name, count] of Object.entries(faults).sort(([a], [b]) => a.localeCompare(b)))
  printCount(`  ${name}`, count);
console.log();
printCount('stuck', stuck);
for (const [name, violators] of Object.entries(violations))
  printCount(name, violators.length, violators.slice(0, 5).join(', '));

const passed = stuck === 0 && Object.values(violations).every((violators) => violators.length === 0);
console.log(passed ? '\nPassed' : '\nFAILED');
process.exitCode = passed ? 0 : 1;
