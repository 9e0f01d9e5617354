import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import type { BenchmarkCase, Suite } from './benchmark-case.ts';

const suitesDirectory = new URL('../suites/', import.meta.url);

export const suiteNames: string[] = readdirSync(suitesDirectory).map((file) => basename(file, '.ts'));

export async function loadCases(suite: string): Promise<BenchmarkCase[]> {
  const { cases } = (await import(new URL(`${suite}.ts`, suitesDirectory).href)) as Suite;
  return cases;
}
