import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, expect, it } from '@jest/globals';
import { createTempDirectory, PAGES, projectRoot, readProjectFile, writeSamples } from './pages.ts';

// An augmentation of TaskTypes applies to a whole program, so a page that has one is compiled separately.
const isolatedPages = PAGES.filter((page) => readProjectFile(page).includes("declare module 'nestjs-task-queue'"));
const programs = [PAGES.filter((page) => !isolatedPages.includes(page)), ...isolatedPages.map((page) => [page])];

let errorsByProgram: string[];

beforeAll(async () => {
  const directory = createTempDirectory();
  const fileLists = programs.map((pages) => pages.flatMap((page) => writeSamples(page, join(directory, page))));
  const args = [join(projectRoot, 'test/docs/check-samples.ts'), JSON.stringify(fileLists)];
  const { stdout } = await promisify(execFile)(process.execPath, args);
  errorsByProgram = JSON.parse(stdout);
}, 180_000);

it.each(programs.map((pages, index) => ({ pages, index })))('compiles the samples of $pages', ({ index }) => {
  expect(errorsByProgram[index]).toBe('');
});
