import { expect, test } from '@jest/globals';
import { runMainJob } from './job.js';

test('the main job', () => expect(runMainJob()).resolves.toBeUndefined(), 60_000);
