import { expect, it } from '@jest/globals';
import { decideDependency, formatDependencyFailure } from '../../src/core/dependency-policy.ts';

it.each([
  ['PENDING', 'open', 'open'],
  ['PROCESSING', 'open', 'open'],
  ['COMPLETED', 'satisfied', 'satisfied'],
  ['ERROR', 'failed', 'satisfied'],
  ['CANCELLED', 'failed', 'satisfied'],
  ['deleted', 'failed', 'satisfied'],
] as const)('a dependency on a %s parent is %s, or %s with runOnDependencyFailure', (status, byDefault, withOption) => {
  expect([decideDependency(status), decideDependency(status, true)]).toEqual([byDefault, withOption]);
});

it("a failed dependency's message names the parent and its status", () => {
  expect(formatDependencyFailure('42', 'ERROR')).toBe('Task 42, which this task had to wait for, ended as ERROR');
});
