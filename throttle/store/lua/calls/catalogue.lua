-- What the store knows of.
-- Out: rules (name to limit), plans, lanes, and how far the store's clock is `behind`
local found = {rules = {}, plans = {}, lanes = {}, behind = now - clock}
use('holders').reap()
use('timers').run()
for _, name in ipairs(run('SMEMBERS', prefix .. 'rules')) do found.rules[name] = use('rules').get(name).text end
for _, plan in pairs(use('manifests').plans()) do
  table.insert(found.plans, {queue = plan.queue, task = plan.task, rules = plan.rules})
end
for _, lane in ipairs(use('lanes').all()) do
  if lane.held > 0 then
    table.insert(found.lanes, {id = lane.id, queue = lane.queue, task = lane.task, rules = lane.rules, held = lane.held})
  end
end
return found
