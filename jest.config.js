import { readFileSync } from 'node:fs';

const { paths } = JSON.parse(readFileSync(new URL('tsconfig.json', import.meta.url), 'utf8')).compilerOptions;

export default {
  roots: ['<rootDir>/test', '<rootDir>/src', '<rootDir>/migrations'],
  testMatch: ['<rootDir>/test/**/*.spec.ts'],
  extensionsToTreatAsEsm: ['.ts'],
  // isolatedModules makes ts-jest transpile only.
  transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: '<rootDir>/test/tsconfig.json' }] },
  moduleNameMapper: Object.fromEntries(
    Object.entries(paths).map(([name, [source]]) => [`^${name}$`, `<rootDir>/${source}`]),
  ),
  testEnvironment: '<rootDir>/test/support/jest/environment.js',
  resolver: '<rootDir>/test/support/jest/resolver.cjs',
  globalSetup: '<rootDir>/test/support/jest/global-setup.js',
  globalTeardown: '<rootDir>/test/support/jest/global-teardown.js',
  reporters: ['default', '<rootDir>/test/support/jest/skipped-reporter.js'],
  testSequencer: '<rootDir>/test/support/jest/sequencer.js',
  // Many tests wait for a lease or a tick, so 2 cores can serve 4 workers.
  maxWorkers: 4,
  // The timeout only detects a hang. It leaves time for a machine that is several times slower than usual.
  testTimeout: 120_000,
  // Jest does not free the ES modules of finished test files.
  workerIdleMemoryLimit: '1500MB',
};
