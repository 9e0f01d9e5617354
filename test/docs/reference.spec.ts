import { globSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { projectRoot, readProjectFile } from './pages.ts';

const reference = readProjectFile('docs/reference.md');
const sources = globSync('src/**/*.ts', { cwd: projectRoot }).map(readProjectFile);

/** Lists the members of the interface or string union that a file in src/ exports as `declaration`. */
function listMemberNames(declaration: string): string[] {
  const pattern = new RegExp(`^export ${declaration}\\b[^]*?(^}|';$)`, 'm');
  const bodies = sources.flatMap((source) => pattern.exec(source)?.[0] ?? []);
  expect(bodies).toHaveLength(1);
  return [...bodies[0]!.matchAll(/^ {2}(?:readonly |\| ')?(\w+)/gm)].map(([, name]) => name!);
}

it.each([
  'interface TaskQueueOptions',
  'interface HandlerDefaults',
  'interface HandlerOptions',
  'interface TaskInfo',
  'interface AttemptContext',
  'interface TaskOptions',
  'interface Task',
  'interface TaskQueueEvents',
  'type TaskQueueErrorCode',
])('the reference documents every member of %s', (declaration) => {
  const names = listMemberNames(declaration);
  expect(names.length).toBeGreaterThan(1);
  expect(names.filter((name) => !new RegExp(`\`${name}[\`(]`).test(reference))).toEqual([]);
});
