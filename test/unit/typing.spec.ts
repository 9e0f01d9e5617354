import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, it } from '@jest/globals';

// Each directory is a separate program, because an augmentation of TaskTypes applies to a whole program.
it('compiles valid uses of declared and undeclared task types, and rejects invalid ones', () => {
  const script = fileURLToPath(new URL('typing/check-types.mjs', import.meta.url));
  const stdout = execFileSync(process.execPath, [script, 'declared', 'undeclared'], { encoding: 'utf8' });

  expect(JSON.parse(stdout)).toEqual({ declared: '', undeclared: '' });
}, 180_000);
