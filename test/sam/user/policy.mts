import { createHandler } from 'idlefence/policy';

// Each event wants two instances, so an answer with one shows that this handler ran.
export const handler = createHandler({
  budgets: { SCALE_IN: 1, INSTANCE_REFRESH: 1, MAX_INSTANCE_LIFETIME: 1, REBALANCE: 1 },
});
