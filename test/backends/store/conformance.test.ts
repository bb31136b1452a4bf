import { memory } from 'holdfast/memory';
import { sqlite } from 'holdfast/sqlite';
import { conforms } from '../../support/conformance.ts';
import { scratchFile } from '../../support/scratch.ts';

conforms('memory', { open: memory });
conforms('sqlite', { open: () => sqlite(scratchFile()) });
