import { writeFileSync } from 'node:fs';
import { Argument, Command, Option } from 'commander';
import { readResults } from './harness/results.ts';
import { suiteNames } from './harness/suites.ts';
import { renderChart } from './report/chart.ts';
import { getDistinct, renderMarkdown } from './report/markdown.ts';

const program = new Command('npm run bench -- report')
  .description('Prints the saved results of a suite as Markdown.')
  .addArgument(new Argument('[suite]').choices(suiteNames).default('core'))
  .addOption(new Option('--store <store>', 'only the cases of this store').choices(['postgres', 'mongo']))
  .option('--scale <factor>', 'the results of the runs at this scale', Number, 1)
  .option('--svg <file>', 'also write a bar chart to this file')
  .parse();
const { store, scale, svg } = program.opts<{ store?: string; scale: number; svg?: string }>();
const suite = program.processedArgs[0] as string;

const results = readResults(suite, scale).filter((result) => (store ?? result.store) === result.store);
if (results.length === 0) {
  program.error(`No saved results match suite "${suite}" at scale ${scale}. Run "npm run bench -- ${suite}".`);
}

const resultsByStore = Map.groupBy(results, (result) => result.store);
for (const [storeName, storeResults] of resultsByStore) {
  if (resultsByStore.size > 1) console.log(`### ${storeName === 'mongo' ? 'MongoDB' : 'PostgreSQL'}\n`);
  console.log(`${renderMarkdown(storeResults)}\n`);
}
if (svg) {
  const machines = getDistinct(results.flatMap(({ candidates }) => candidates.map(({ run }) => run.machine)));
  writeFileSync(svg, renderChart(results, machines.join('; ')));
}
