import { beforeEach, expect, it } from '@jest/globals';
import type { Page } from 'playwright-core';
import type { App, Apps } from './app.ts';
import { getButton, skipPollInterval, type OpenPage } from './browser.ts';

export function defineRefreshTests(apps: Apps, openPage: OpenPage) {
  let app: App;
  let order = 100;
  beforeEach(() => void (app = apps.getShared()));

  /** Opens the task list. Requests are counted inside the page, so the count does not lag behind the page's clock. */
  async function openList() {
    await app.failMail(++order);
    const page = await openPage(`${app.ui}#/tasks`, undefined, async (newPage) => {
      await newPage.addInitScript(`{
        const originalFetch = fetch;
        window.requestedUrls = [];
        window.fetch = (url, init) => (requestedUrls.push(url), originalFetch(url, init));
      }`);
    });
    await getNewestTask(page).waitFor();
    return {
      page,
      countListRequests: () => page.evaluate<number>(`requestedUrls.filter((url) => url.endsWith('/tasks')).length`),
    };
  }
  const getNewestTask = (page: Page) => page.getByText(`buyer${order}@`);
  const setHidden = (page: Page, hidden: boolean) =>
    page.evaluate(`
      Object.defineProperty(document, 'hidden', { value: ${hidden}, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    `);

  it('shows new tasks automatically, and keeps partially typed text', async () => {
    const { page } = await openList();
    await page.getByLabel('Error contains').fill('half');
    await app.failMail(++order);
    await skipPollInterval(page);
    await getNewestTask(page).waitFor();
    expect(await page.getByLabel('Error contains').inputValue()).toBe('half');
  });

  it.each([
    ['paused', (page: Page) => getButton(page, 'Live refresh').click()],
    ['hidden', setHidden],
  ])('sends no requests while %s, and refreshes afterwards', async (_, setInactive) => {
    const { page } = await openList();
    await setInactive(page, true);
    const initialCount = await page.evaluate('requestedUrls.length');
    await page.clock.runFor(20_000);
    expect(await page.evaluate('requestedUrls.length')).toBe(initialCount);
    await app.failMail(++order);
    await setInactive(page, false);
    await getNewestTask(page).waitFor();
  });

  it('sends no second request while the first is in flight', async () => {
    const { page, countListRequests } = await openList();
    const { promise: released, resolve: release } = Promise.withResolvers<void>();
    await page.route('**/admin/tasks', (route) => released.then(() => route.continue()));
    await Promise.all([page.waitForRequest('**/admin/tasks'), page.keyboard.press('r')]);
    const initialCount = await countListRequests();
    await page.keyboard.type('rrpp');
    await page.clock.runFor(20_000);
    expect(await countListRequests()).toBe(initialCount);
    await app.failMail(++order);
    release();
    await getNewestTask(page).waitFor();
  });

  it('does not refresh the list while rows are selected', async () => {
    const { page } = await openList();
    await page.getByLabel('Select this page').check();
    const initialCount = await page.getByRole('row').count();
    await app.failMail(++order);
    await skipPollInterval(page);
    await page.getByRole('link', { name: `Error ${initialCount}` }).waitFor();
    expect(await page.getByRole('row').count()).toBe(initialCount);
    await page.getByLabel('Select this page').uncheck();
    await getNewestTask(page).waitFor();
  });
}
