import { runMainJob } from './job.js';

// There is no process.exit(), so a leaked handle keeps the process alive and fails the check.
void runMainJob().then(() => console.log('done'));
