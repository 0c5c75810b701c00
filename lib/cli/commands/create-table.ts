import { createTable } from '../../aws/create-table.ts';
import { readSetting } from '../../core/settings.ts';
import { print } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { preferLocalFleet } from '../target.ts';

export async function runCreateTable(options: TargetOptions): Promise<void> {
  preferLocalFleet(options);
  const outcome = await createTable(readSetting('table', options.table, process.env));
  const done = outcome.created ? `Created the table ${outcome.table}.` : `The table ${outcome.table} is in order.`;
  print(options.json, outcome, outcome.ttl === 'enabled' ? done : `${done} This endpoint cannot expire records.`);
}
