import { bytesOf } from '../util/body.ts';
import { HoldfastError } from '../util/errors.ts';

/** For the type bytes from 0xc4 on: how many bytes hold a length, and how many more follow beyond that length. */
const LENGTH_BYTES = [1, 2, 4, 1, 2, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 2, 4, 2, 4];
const FIXED_BYTES = [0, 0, 0, 1, 1, 1, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17, 0, 0, 0, 0, 0, 0, 0];

/**
 * Refuses MessagePack that is nested too deeply or promises more items than it has. The decoder allocates each
 * array at its declared length, so without this a few kilobytes of array headers could take all memory.
 */
export function checkStructure(body: Uint8Array, maxDepth: number): void {
  const bytes = bytesOf(body);
  const itemsLeft = [1];
  let at = 0;
  while (itemsLeft.length > 0) {
    const left = itemsLeft.pop() as number;
    if (left === 0) continue;
    itemsLeft.push(left - 1);
    if (at >= bytes.length) throw new HoldfastError('invalid-payload', 'the MessagePack payload is cut short');
    const type = bytes.readUInt8(at++);
    let items: number | undefined;
    if (type >= 0x80 && type < 0xa0) items = (type & 0x0f) * (type < 0x90 ? 2 : 1);
    else if (type >= 0xa0 && type < 0xc0) at += type & 0x1f;
    else if (type >= 0xc4 && type < 0xe0) {
      const width = LENGTH_BYTES[type - 0xc4] as number;
      const length = width > 0 ? bytes.readUIntBE(at, width) : 0;
      at += width;
      if (type >= 0xdc) items = length * (type >= 0xde ? 2 : 1);
      else at += length + (FIXED_BYTES[type - 0xc4] as number);
    }
    if (items !== undefined && itemsLeft.push(items) > maxDepth + 1) {
      throw new HoldfastError('limit', 'payload is nested too deeply');
    }
  }
}
