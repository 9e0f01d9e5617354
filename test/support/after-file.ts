type Cleanup = () => unknown;

/**
 * Registers `cleanup` to run when the test file has finished, in reverse order of registration. Jest runs `afterAll`
 * hooks in the order of their declaration, which would drop a database before closing the app that uses it.
 */
export function afterFile(cleanup: Cleanup): void {
  (globalThis as unknown as { fileCleanups: Cleanup[] }).fileCleanups.push(cleanup);
}
