import { describe } from '@jest/globals';
import type { Program } from '../../tools/servers/programs.ts';

export type TestProgram = Exclude<Program, 'redis'>;

export function hasProgram(program: TestProgram): boolean {
  return !process.env.TEST_MISSING_PROGRAMS?.split(',').includes(program);
}

/** Declares a suite that requires the programs `required`. If one is missing, the suite is skipped and reported. */
export function describeWith(required: TestProgram | TestProgram[], name: string, body: () => void): void {
  const missing = [required].flat().filter((program) => !hasProgram(program));
  if (missing.length === 0) describe(name, body);
  else describe.skip(`${name} (needs ${missing.join(', ')})`, body);
}
