#!/usr/bin/env node
import { runProgram } from './program.js';

// A reader such as `head` may close the pipe early, which is no failure.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
});

void runProgram(process.argv).then((code) => (process.exitCode = code));
