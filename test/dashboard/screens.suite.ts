import { beforeEach, expect, it } from '@jest/globals';
import type { Page } from 'playwright-core';
import { MARKUP, type App, type Apps } from './app.ts';
import { clickAndConfirm, getButton, skipPollInterval, waitForToast, type OpenPage } from './browser.ts';

const SCREENS = ['', 'tasks', 'failures', 'types', 'schedules', 'workers'];

const getRow = (page: Page, text: string) => page.getByRole('row').filter({ hasText: text });
const getCard = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
const waitForTaskCount = (page: Page, count: number) =>
  page.getByText(`${count} ${count === 1 ? 'task' : 'tasks'}`, { exact: true }).waitFor();

/** Reloads the dashboard at `screen` and waits for its data. */
async function loadScreen(page: Page, app: App, screen: string) {
  // Unlike a navigation through about:blank, a reload reuses the renderer process.
  await page.evaluate(`history.replaceState(null, '', ${JSON.stringify(`${app.ui}#/${screen}`)})`);
  await page.reload();
  await page.locator('main .card:not(.loading)').first().waitFor();
  await page.locator('.loading').first().waitFor({ state: 'detached' });
}

export function defineScreenTests(apps: Apps, openPage: OpenPage) {
  let app: App;
  beforeEach(() => void (app = apps.getShared()));

  const getStatus = async (id: string) => (await app.tasks.get(id))?.status;
  const enqueueDelayed = async (type = 'mail') =>
    (await app.tasks.enqueue(type, { to: 'a@example.com' }, { delay: '1d' })).id;

  it("finds why an order's mail failed, and sends it again", async () => {
    const other = await app.failMail(1041);
    const id = await app.failMail(1042);
    app.repairMail();
    const page = await openPage(app.ui);
    await page.getByRole('searchbox').fill(' Order #1042 ');
    await page.keyboard.press('Enter');
    await getRow(page, 'No mailbox for buyer1042@example.com').getByText('Error').click();
    await getCard(page, 'Timeline').getByText('Handlers.mail').waitFor();
    expect(await getCard(page, 'Payload').innerText()).toContain('"to": "buyer1042@example.com"');

    await getButton(page, 'Retry').click();
    await waitForToast(page, `Requeued task ${id}.`);
    await app.tasks.waitFor(id);
    await skipPollInterval(page);
    await getCard(page, 'Result').getByText('deliveredTo').waitFor();
    expect(await page.locator('.step .strong').allInnerTexts()).toEqual(['Completed', 'Failed', 'Enqueued']);
    expect([await getStatus(id), await getStatus(other)]).toEqual(['COMPLETED', 'ERROR']);
  });

  it('searches by task id and by error text, and reports when nothing matches', async () => {
    const id = await app.failMail(900);
    const page = await openPage(`${app.ui}#/search?q=${id}`);
    await getCard(page, 'With this task id').getByText('buyer900').waitFor();
    await loadScreen(page, app, 'search?q=no+MAILBOX');
    expect(await getCard(page, 'With this in their error').innerText()).toContain('buyer900');
    await loadScreen(page, app, 'search?q=zebra');
    expect(await page.getByText('Nothing found').isVisible()).toBe(true);
  });

  it('shows a task once when its id is also that of its row', async () => {
    app = await apps.startDedicated();
    const id = await app.failMail(1);
    expect(id).toBe('1');
    const page = await openPage(`${app.ui}#/search?q=1`);
    await getCard(page, 'About row 1').waitFor();
    expect(await getRow(page, 'buyer1@').count()).toBe(1);
  });

  it('retries a failure group of one as a single task', async () => {
    const id = await app.failMail(1);
    app.repairMail();
    const page = await openPage(`${app.ui}#/failures`);
    await getButton(page, 'Retry').click();
    await getButton(page.getByRole('dialog', { name: `Retry task ${id}?` }), 'Retry task').click();
    await waitForToast(page, `Requeued task ${id}.`);
    expect((await app.tasks.waitFor(id)).status).toBe('COMPLETED');
  });

  it('charts the attempts', async () => {
    app = await apps.startDedicated();
    await Promise.all([1, 2, 3].map((order) => app.failMail(order)));
    const page = await openPage(`${app.ui}#/?window=5m`);
    await page.getByRole('img', { name: 'Failed attempts: 3 in all' }).waitFor();
    expect(await page.locator('.chart canvas').count()).toBe(3);
    expect(await page.locator('.tiles b').allInnerTexts()).toEqual(['0', '0', '0', '0', '3']);
  });

  it('retries one group of failures, after a confirmation that can be declined', async () => {
    const mails = await Promise.all([1, 2, 3].map((order) => app.failMail(order)));
    const other = await app.tasks.waitFor((await app.tasks.enqueue(MARKUP, {})).id);
    app.repairMail();
    const page = await openPage(`${app.ui}#/failures`);
    const group = page.getByRole('listitem').filter({ hasText: 'No mailbox' });
    await getButton(group, 'Retry all').click();
    await page.getByRole('dialog', { name: 'Retry 3 tasks of mail?' }).waitFor();
    await page.keyboard.press('Escape');
    await clickAndConfirm(page, 'Retry all', group);
    await waitForToast(page, 'Requeued 3 tasks.');
    await group.waitFor({ state: 'detached' });
    for (const id of mails) expect((await app.tasks.waitFor(id)).status).toBe('COMPLETED');
    expect(await app.tasks.get(other.id)).toEqual(other);
  });

  it('keeps filters in the URL, and acts on exactly what they match', async () => {
    const [kept, deleted] = [await app.failMail(1), await app.failMail(2)];
    await enqueueDelayed();
    const page = await openPage(`${app.ui}#/tasks`);
    await waitForTaskCount(page, 3);
    expect(await getButton(page, 'Delete all').count()).toBe(0);
    await page.getByRole('link', { name: /^Error/ }).click();
    await page.getByLabel('Type').selectOption('mail');
    await page.getByLabel('Error contains').fill(' BUYER2 ');
    await page.keyboard.press('Enter');
    await waitForTaskCount(page, 1);
    expect(new URL(page.url()).hash).toBe('#/tasks?status=ERROR&type=mail&error=BUYER2');
    await page.goBack();
    await waitForTaskCount(page, 2);
    expect(await page.getByLabel('Error contains').inputValue()).toBe('');
    await page.goForward();
    await page.reload();
    await clickAndConfirm(page, 'Delete all');
    await page.getByText('No task matches').waitFor();
    expect([await getStatus(kept), await getStatus(deleted)]).toEqual(['ERROR', undefined]);
  });

  it("reads a time filter in the browser's zone", async () => {
    await app.failMail(1);
    const page = await openPage(`${app.ui}#/tasks`, { timezoneId: 'Asia/Kolkata' });
    await page.getByLabel('To', { exact: true }).fill('2020-03-01T09:00');
    await page.keyboard.press('Enter');
    await page.getByText('No task matches').waitFor();
    expect(decodeURIComponent(page.url())).toContain('to=2020-03-01T03:30:00.000Z');
    await page.reload();
    expect(await page.getByLabel('To', { exact: true }).inputValue()).toBe('2020-03-01T09:00');
  });

  it('pages, and acts on selected rows only', async () => {
    const ids = await Promise.all(Array.from({ length: 53 }, () => enqueueDelayed()));
    const page = await openPage(`${app.ui}#/tasks`);
    await page.getByRole('link', { name: 'Next page' }).click();
    await waitForTaskCount(page, 3);
    await page.getByLabel('Select this page').check();
    await page.getByRole('checkbox').last().uncheck();
    await clickAndConfirm(page, 'Cancel selected');
    await waitForToast(page, 'Cancelled 2 tasks.');
    expect((await Promise.all(ids.map(getStatus))).filter((status) => status === 'CANCELLED')).toHaveLength(2);
  });

  it('shows why a task is pending, and runs it now', async () => {
    const parent = await enqueueDelayed();
    const child = await app.tasks.enqueue('mail', { to: 'b@example.com' }, { after: [parent] });
    const orphan = await app.tasks.enqueue('unhandled', {});
    const page = await openPage(`${app.ui}#/tasks/${orphan.id}`);
    await page.getByRole('heading', { name: 'No worker handles it' }).waitFor();
    await loadScreen(page, app, `tasks/${child.id}`);
    expect(await getCard(page, 'Dependencies').innerText()).toContain('Pending');
    await page.getByRole('link', { name: `See task ${parent}` }).click();
    await page.getByRole('heading', { name: 'Scheduled' }).waitFor();
    await getButton(page, 'Run now').click();
    expect((await app.tasks.waitFor(child.id)).status).toBe('COMPLETED');
  });

  it("shows a running task's progress and worker, cancels it and deletes it", async () => {
    const { id } = await app.tasks.enqueue('export', {});
    const page = await openPage(`${app.ui}#/workers`);
    await getRow(page, 'Alive').getByText('1 of 25').waitFor();
    await loadScreen(page, app, `tasks/${id}`);
    await getCard(page, 'Progress').getByText('1234').waitFor();
    await getButton(page, 'Cancel').click();
    await getButton(page, 'Cancel task').click();
    await app.tasks.waitFor(id);
    await skipPollInterval(page);
    await getButton(page, 'Delete').click();
    await getButton(page, 'Delete task').click();
    await waitForToast(page, `Deleted task ${id}.`);
    await loadScreen(page, app, `tasks/${id}`);
    expect(await page.getByText('No such task').isVisible()).toBe(true);
  });

  it('pauses and resumes a type', async () => {
    const page = await openPage(`${app.ui}#/types`);
    await clickAndConfirm(page, 'Pause', getRow(page, 'mail'));
    await getRow(page, 'mail').getByText('Paused').waitFor();
    const { id } = await app.tasks.enqueue('mail', { to: 'a@example.com' });
    await loadScreen(page, app, '');
    expect(await page.locator('.notice').innerText()).toContain('mail is paused');
    await page.getByRole('link', { name: 'See types' }).click();
    await getButton(page, 'Resume').click();
    expect((await app.tasks.waitFor(id)).status).toBe('COMPLETED');
  });

  it('runs, pauses and resumes a schedule', async () => {
    const page = await openPage(`${app.ui}#/schedules`);
    expect(await getRow(page, '@report').innerText()).toMatch(/0 3 1 1 \*\s+Asia\/Tokyo/);
    await clickAndConfirm(page, 'Run now');
    await getCard(page, 'Timeline').getByText('Completed').waitFor();
    await page.goBack();
    await clickAndConfirm(page, 'Pause');
    await getButton(page, 'Resume').click();
    await getRow(page, '@report').getByText('Active').waitFor();
  });

  it('reports an action on a task whose status has changed', async () => {
    const id = await enqueueDelayed();
    const page = await openPage(`${app.ui}#/tasks/${id}`);
    await getButton(page, 'Cancel').click();
    await app.tasks.cancel(id);
    await getButton(page, 'Cancel task').click();
    expect(await page.locator('.toast.red').innerText()).toContain('CANCELLED');
  });

  it('shows markup as text, and fits a 360 px viewport, on every screen', async () => {
    const options = { ref: { table: MARKUP, id: MARKUP }, group: MARKUP };
    const { id } = await app.tasks.enqueue(MARKUP, { [MARKUP]: MARKUP.repeat(1000) }, options);
    await app.tasks.schedule(MARKUP, { type: MARKUP, cron: '0 0 1 1 *' });
    await app.tasks.waitFor(id);
    const page = await openPage(app.ui, { viewport: { width: 360, height: 740 } });
    for (const screen of [...SCREENS, `tasks/${id}`, `search?q=${encodeURIComponent(MARKUP)}`]) {
      await loadScreen(page, app, screen);
      expect(await page.locator('main').innerText()).toContain('<img src=x onerror=alert(');
      expect(await page.locator('main :is(img, script)').count()).toBe(0);
      expect([screen, await page.evaluate('document.documentElement.scrollWidth')]).toEqual([screen, 360]);
    }
  });

  it('offers no write when read-only', async () => {
    app = await apps.startDedicated({ readOnly: true });
    const id = await app.failMail(1);
    const page = await openPage(app.ui);
    for (const screen of [...SCREENS, 'tasks?status=ERROR', `tasks/${id}`]) {
      await loadScreen(page, app, screen);
      expect(await page.getByText('Read-only').isVisible()).toBe(true);
      expect(
        await page
          .locator('main')
          .getByRole('button', { name: /retry|run|cancel|delete|pause/i })
          .count(),
      ).toBe(0);
      expect(await page.getByRole('checkbox').count()).toBe(0);
    }
  });

  it('explains each empty screen', async () => {
    app = await apps.startDedicated({ worker: false });
    const page = await openPage(app.ui);
    const titles: string[] = [];
    for (const screen of SCREENS) {
      await loadScreen(page, app, screen);
      titles.push(await page.locator('.empty h2').innerText());
    }
    expect(titles).toEqual([
      'No types yet',
      'No tasks yet',
      'No task is in error',
      'No types yet',
      'No schedules',
      'No worker is running',
    ]);
  });

  it('reports an invalid filter, and marks the last response as stale when the server is unreachable', async () => {
    app = await apps.startDedicated();
    await app.failMail(1);
    const page = await openPage(`${app.ui}#/tasks?status=eror`);
    await page
      .getByRole('alert')
      .getByText(/status.*eror/)
      .waitFor();
    await loadScreen(page, app, 'tasks');
    await app.close();
    await skipPollInterval(page);
    await page.getByRole('alert').getByText('Could not refresh').waitFor();
    expect(await getRow(page, 'buyer1').isVisible()).toBe(true);
  });

  it('works from the keyboard alone', async () => {
    const [older, newer] = [await app.failMail(1), await app.failMail(2)];
    app.repairMail();
    const page = await openPage(app.ui);
    await page.getByText('Top failures').waitFor();
    await page.keyboard.press('2');
    await waitForTaskCount(page, 2);
    await page.keyboard.type('jjx');
    await getButton(page, 'Retry selected').press('Enter');
    await page.getByRole('dialog').waitFor();
    await page.keyboard.press('Enter');
    await waitForToast(page, 'Requeued 1 task.');
    expect([(await app.tasks.waitFor(older)).status, await getStatus(newer)]).toEqual(['COMPLETED', 'ERROR']);
    await page.keyboard.type('/buyer2\n');
    await getCard(page, 'With this in their error').waitFor();
    await page.keyboard.type('j\n');
    await page.getByText(`Task ${newer}`, { exact: true }).first().waitFor();
  });

  it("follows the system's dark mode, and remembers another choice", async () => {
    const page = await openPage(app.ui, { colorScheme: 'dark' });
    const background = () => page.evaluate('getComputedStyle(document.body).backgroundColor');
    expect(await background()).toBe('rgb(15, 17, 21)');
    await getButton(page, 'Switch to light mode').click();
    await page.reload();
    expect(await background()).toBe('rgb(247, 248, 250)');
  });
}
