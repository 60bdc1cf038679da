// The budget by itself, with peers whose pongs the test gives.
import { Account } from '../../dist/src/channel/account.js';
import { Budget } from '../../dist/src/channel/budget.js';
import { assert, MiB, range, sleep } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** It waits to be sent 1 MiB. */
function applicant(budget) {
  const peer = { pings: [], sent: 0, pong: () => peer.pings.splice(0).map((onPong) => onPong()) };
  const account = new Account(budget, (onPong) => peer.pings.push(onPong));
  const onRoom = () => {
    peer.sent++;
    account.addOutbound(MiB);
    account.onWritten(MiB);
  };
  account.applyToSend({ onRoom }, MiB);
  return peer;
}

test('past the limit, peers that stop while they wait get nothing, and one that reads still gets its turn', async () => {
  const budget = new Budget(8 * MiB);
  new Account(budget, assert.fail).addInbound(9 * MiB);
  const stopping = range(50).map(() => applicant(budget));
  for (const peer of stopping) peer.pong();
  const reading = applicant(budget);
  for (; reading.sent === 0; await sleep(1)) reading.pong();
  const served = stopping.filter(({ sent }) => sent > 0).length;
  assert.ok(served >= 1 && served <= 5, String(served));
});

test('a pass counts until it is used, however many pongs come meanwhile', () => {
  const budget = new Budget(16 * MiB);
  new Account(budget, assert.fail).addInbound(6 * MiB);
  const accounts = range(60).map(() => new Account(budget, () => {}));
  budget.change(0);
  let passes = 0;
  for (const account of accounts) account.applyToSend({ onRoom: () => passes++ }, MiB);
  for (const account of accounts) for (const _ of range(2)) budget.onRead(account);
  assert.ok(passes >= 1 && passes <= 3, String(passes));
});

run();
