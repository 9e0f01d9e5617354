export default async function tearDownTestRun() {
  await globalThis.stopSharedServers();
}
