import { memory } from 'holdfast/memory';
import type { Open } from '../system.ts';
import { clientOn } from './holdfast.ts';

export const open: Open = async (workload, { name }) => clientOn(memory(), workload, name);
