import { MessageChecker } from './message-checker.ts';
import { Network } from './network.ts';
import { Table } from './table.ts';
import { TerminationChecker } from './termination-checker.ts';
import type { World } from './world.ts';

/** The services that the shipped code runs against, and the checkers that watch it. */
export interface TrialServices {
  readonly world: World;
  readonly network: Network;
  readonly table: Table;
  readonly ledger: MessageChecker;
  readonly judge: TerminationChecker;
}

export function stageOf(world: World): TrialServices {
  const judge = new TerminationChecker(world);
  const table = new Table(world, (id) => judge.recordExpired(id));
  return { world, judge, table, network: new Network(world), ledger: new MessageChecker(world) };
}
