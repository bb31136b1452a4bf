import { sqlite } from 'holdfast/sqlite';
import { zmqFanout, zmqQueue, zmqRpc } from 'holdfast/zeromq';
import { onTestFinished } from 'vitest';
import { conforms } from '../../support/conformance.ts';
import { scratchFile } from '../../support/scratch.ts';

function store() {
  const made = sqlite(scratchFile());
  onTestFinished(() => made.close());
  return made;
}

const lacks = {
  storage: 'a socket keeps nothing while no worker runs, and feeds one worker',
  'named-queues': 'only a subscription gives a name meaning',
};

for (const create of [zmqQueue, zmqFanout, zmqRpc]) {
  conforms(create.name, {
    open: () => create({ bind: 'tcp://127.0.0.1:0', store: store() }),
    connect: ({ address }) => create({ connect: address, store: store() }),
    lacks,
  });
}
