export { afterFile } from './after-file.ts';
export { bundleEntry, forkEntry } from './child-process.ts';
export * from './databases.ts';
export * from './suites.ts';
