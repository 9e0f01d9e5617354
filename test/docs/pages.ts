import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { findProjectRoot } from '../../tools/servers/programs.ts';
import { afterFile } from '../support/index.ts';

export const projectRoot = findProjectRoot();

const docFiles = readdirSync(join(projectRoot, 'docs')).filter((name) => name.endsWith('.md'));
export const PAGES = ['README.md', 'CONTRIBUTING.md', 'CHANGELOG.md', ...docFiles.map((name) => `docs/${name}`)];

const CODE_BLOCK_PATTERN = /^ *```(\w*)\n([^]*?)^ *```$/gm;

export const readProjectFile = (path: string): string =>
  readFileSync(join(projectRoot, path), 'utf8').replaceAll('\r\n', '\n');

export const readProse = (page: string): string => readProjectFile(page).replaceAll(CODE_BLOCK_PATTERN, '');

export function readCodeBlocks(page: string, ...languages: string[]): Array<{ code: string; line: number }> {
  const text = readProjectFile(page);
  return [...text.matchAll(CODE_BLOCK_PATTERN)]
    .filter(([, language]) => languages.includes(language!))
    .map((match) => ({ code: match[2]!, line: text.slice(0, match.index).split('\n').length }));
}

/** The directory is inside the checkout, so that the samples resolve its packages. */
export function createTempDirectory(): string {
  mkdirSync(join(projectRoot, '.build'), { recursive: true });
  const directory = mkdtempSync(join(projectRoot, '.build/docs-'));
  afterFile(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** Writes each TypeScript block of `page` as a module, named by the comment in its first line or else by its line number. */
export function writeSamples(page: string, directory: string): string[] {
  return readCodeBlocks(page, 'ts', 'typescript').map(({ code, line }) => {
    const path = join(directory, /^\/\/ ([\w/.-]+\.ts)\n/.exec(code)?.[1] ?? `line-${line}.ts`);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, `${code}export {};\n`);
    return path;
  });
}
