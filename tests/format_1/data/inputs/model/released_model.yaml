_target_: released_model.Model
